<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="pqwg.app">
  <uses-permission android:name="android.permission.INTERNET" />
  <uses-permission android:name="android.permission.ACCESS_NETWORK_STATE" />
  <uses-permission android:name="android.permission.CAMERA" />
  <uses-permission android:name="android.permission.POST_NOTIFICATIONS" />
  <uses-permission android:name="android.permission.FOREGROUND_SERVICE" />
  <uses-permission android:name="android.permission.FOREGROUND_SERVICE_SYSTEM_EXEMPTED" />

  <!-- The permission alone would imply that a camera is required. -->
  <uses-feature android:name="android.hardware.camera" android:required="false" />
  <uses-feature android:name="android.hardware.camera.autofocus" android:required="false" />

  <!-- The apps that may be chosen to bypass a tunnel. -->
  <queries>
    <intent>
      <action android:name="android.intent.action.MAIN" />
      <category android:name="android.intent.category.LAUNCHER" />
    </intent>
  </queries>

  <application
      android:name="pqwg.app.App"
      android:allowBackup="false"
      android:dataExtractionRules="@xml/no_backup"
      android:enableOnBackInvokedCallback="true"
      android:extractNativeLibs="false"
      android:icon="@mipmap/launcher"
      android:label="@string/app_name"
      android:supportsRtl="true"
      android:theme="@style/App">

    <activity android:name="pqwg.app.screens.TunnelsActivity" android:exported="true">
      <intent-filter>
        <action android:name="android.intent.action.MAIN" />
        <category android:name="android.intent.category.LAUNCHER" />
      </intent-filter>
      <intent-filter>
        <action android:name="android.service.quicksettings.action.QS_TILE_PREFERENCES" />
      </intent-filter>
    </activity>
    <activity android:name="pqwg.app.screens.AddActivity" android:exported="true">
      <intent-filter>
        <action android:name="android.intent.action.VIEW" />
        <category android:name="android.intent.category.DEFAULT" />
        <category android:name="android.intent.category.BROWSABLE" />
        <data android:scheme="pqwg" />
      </intent-filter>
    </activity>
    <activity android:name="pqwg.app.screens.ScanActivity" android:exported="false" />
    <activity android:name="pqwg.app.screens.TunnelActivity" android:exported="false" />
    <activity android:name="pqwg.app.screens.MembersActivity" android:exported="false" />
    <activity android:name="pqwg.app.screens.BypassActivity" android:exported="false" />
    <activity android:name="pqwg.app.screens.LogActivity" android:exported="false" />

    <service
        android:name="pqwg.app.TunnelService"
        android:exported="false"
        android:foregroundServiceType="systemExempted"
        android:permission="android.permission.BIND_VPN_SERVICE">
      <intent-filter>
        <action android:name="android.net.VpnService" />
      </intent-filter>
    </service>
    <service
        android:name="pqwg.app.QuickTile"
        android:exported="true"
        android:icon="@drawable/shield_on"
        android:label="@string/app_name"
        android:permission="android.permission.BIND_QUICK_SETTINGS_TILE">
      <intent-filter>
        <action android:name="android.service.quicksettings.action.QS_TILE" />
      </intent-filter>
      <meta-data android:name="android.service.quicksettings.TOGGLEABLE_TILE" android:value="true" />
    </service>
  </application>
</manifest>
